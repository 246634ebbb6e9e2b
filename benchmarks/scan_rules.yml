# What one would write by hand for Semgrep. These rules see one function at a time.
rules:
  - id: enqueue-in-a-transaction
    languages: [python]
    severity: ERROR
    message: Enqueued inside a transaction.
    patterns:
      - pattern-either: &enqueues
          - pattern: $JOB.delay(...)
          - pattern: $JOB.apply_async(...)
          - pattern: $QUEUE.enqueue(...)
      - pattern-either:
          - pattern-inside: |
              with transaction.atomic(...):
                ...
          - pattern-inside: |
              @transaction.atomic
              def $FUNCTION(...):
                ...
      - pattern-not-inside: transaction.on_commit(...)
  - id: enqueue-in-a-receiver
    languages: [python]
    severity: WARNING
    message: Enqueued by a signal's receiver.
    patterns:
      - pattern-either: *enqueues
      - pattern-inside: |
          @receiver(...)
          def $FUNCTION(...):
            ...
      - pattern-not-inside: transaction.on_commit(...)
  - id: enqueue-before-commit
    languages: [python]
    severity: ERROR
    message: Enqueued before the session commits.
    pattern: |
      $SESSION.add(...)
      ...
      $JOB.delay(...)
      ...
      $SESSION.commit()
