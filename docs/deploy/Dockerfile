# From the root of the repository:
#   docker build -f docs/deploy/Dockerfile -t pgshunt .
#   docker run -p 6432:6432 -v "$PWD/config:/etc/pgshunt:ro" pgshunt
# In a container the configuration needs "listen: 0.0.0.0:6432".

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make build

FROM scratch
# For sslrootcert=system, and for Kafka over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/pgshunt /usr/local/bin/pgshunt
USER 65532:65532
EXPOSE 6432 9632
ENTRYPOINT ["/usr/local/bin/pgshunt"]
CMD ["serve", "--config", "/etc/pgshunt/pgshunt.yaml"]
