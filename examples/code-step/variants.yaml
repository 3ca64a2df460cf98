# quorate tune workflow.yaml --variants variants.yaml --allow-code true
invoice-reader:
  - instructions: >-
      List one amount for each line of this invoice: its quantity times its price. A discount is negative. Leave
      out totals, and tax that is already included.
  - instructions: >-
      You are a bookkeeper. List what this invoice charges or credits, line by line, so that the amounts add up to
      what is really owed. Never invent an amount to reach the printed total.
