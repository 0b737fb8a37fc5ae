# Lets postgres run CREATE SOURCE, to keep tables on this server up to date with
# another's. See docs/sources.md.
listen: 127.0.0.1:6432
servers:
  main:
    # A superuser keeps the sources' catalog. Rows are written by another role.
    url: postgres://postgres:${PGSHUNT_PASSWORD}@127.0.0.1:5432
admin:
  users: [postgres]
sources:
  # Seals stored passwords. Make one with: openssl rand -hex 32
  secret: ${SOURCES_SECRET}
  connections:
    # CREATE SOURCE s FROM POSTGRES CONNECTION shop PUBLICATION 'p' FOR ALL TABLES
    shop: postgres://repl:${SHOP_PASSWORD}@127.0.0.1:5433/shop
