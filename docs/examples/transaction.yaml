# Transaction pooling in front of one server.
listen: 127.0.0.1:6432
servers:
  main:
    # This user reads password verifiers. Clients' statements never run as it.
    url: postgres://postgres:${PGSHUNT_PASSWORD}@127.0.0.1:5432
pool: {mode: transaction, size: 16}
