# Two instances behind a Service. Build the image from the Dockerfile beside this
# file, name it and your server below, and then:
#   kubectl create secret generic pgshunt --from-literal=password=...
#   kubectl apply -f kubernetes.yaml
#
# The user pgshunt and its function are those of docs/login.md.
#
# It is a StatefulSet so that each instance has a number and a name. A cancel
# request may reach either one, and is forwarded to the one that has the query.
# It needs Kubernetes 1.31 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pgshunt
data:
  pgshunt.yaml: |
    listen: 0.0.0.0:6432
    admin: {listen: "0.0.0.0:9632", users: [postgres]}
    servers:
      main:
        url: postgres://pgshunt@postgres:5432
    pool: {mode: transaction, size: 16}
    auth:
      query: SELECT * FROM pgshunt.password_of($1) # see docs/login.md
    log: {format: json}
    instance: ${POD_INDEX}
    peers:
      1: pgshunt-1.pgshunt-peers:6432
      2: pgshunt-2.pgshunt-peers:6432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pgshunt
spec:
  replicas: 2
  ordinals: {start: 1}
  serviceName: pgshunt-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: pgshunt}
  template:
    metadata:
      labels: {app: pgshunt}
    spec:
      # Longer than the pause below plus limits.drain_timeout.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      containers:
        - name: pgshunt
          image: registry.example.com/pgshunt:latest
          env:
            - name: PGPASSWORD # unlike a password in the URL, it needs no escapes
              valueFrom:
                secretKeyRef: {name: pgshunt, key: password}
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - {name: postgres, containerPort: 6432}
            - {name: admin, containerPort: 9632}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
          lifecycle:
            # Keep accepting until the Service has stopped sending clients here.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/pgshunt, readOnly: true}
      volumes:
        - name: config
          configMap: {name: pgshunt}
---
apiVersion: v1
kind: Service
metadata:
  name: pgshunt
spec:
  selector: {app: pgshunt}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
---
apiVersion: v1
kind: Service
metadata:
  name: pgshunt-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: pgshunt}
  ports:
    - {name: postgres, port: 6432}
    - {name: admin, port: 9632}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgshunt
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: pgshunt}
