- id: racekit-scan
  name: racekit scan
  description: Find jobs that are enqueued before their transaction commits.
  language: python
  # A suspect or an unread file must not stop every commit. `verbose` still shows them.
  entry: racekit scan --inconclusive-ok
  verbose: true
  # A change to one file can put another's enqueue inside a transaction.
  pass_filenames: false
  files: (\.py|pyproject\.toml|racekit-baseline\.json)$
