# One answer for each round.
incident-investigator:
  - output: {cause: The database is overloaded., confidence: 0.4}
  - output: {cause: The connection pool is exhausted., confidence: 0.7}
  - output: {cause: Checkout 4.12 leaves transactions open., confidence: 0.95}
