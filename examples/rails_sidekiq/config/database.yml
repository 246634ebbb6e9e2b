test:
  adapter: sqlite3
  database: db/test.sqlite3

# The server is the one in PGHOST, PGUSER and so on.
production:
  adapter: postgresql
  database: <%= ENV["PGDATABASE"] %>
  pool: 10
