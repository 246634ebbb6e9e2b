<%= Rails.env %>:
  primary: <%= ENV.fetch("PRIMARY") %>
  audit:
    adapter: sqlite3
    database: audit.sqlite3
