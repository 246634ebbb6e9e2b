RQ = {"COMMIT_MODE": "auto"}
