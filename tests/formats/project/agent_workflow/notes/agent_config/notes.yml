name: notes
description: Turns inspection notes into a ranked list of repairs.
version: 1.0.0

defaults:
  model_vendor: openai
  model_name: mock
  api_key: OPENAI_API_KEY
  context_scope:
    seed:
      trades: $file:trades.json

actions:
  - name: split
    intent: One record for each sentence.
    kind: tool
    impl: split_note
    schema: {sentence: string!, position: integer!}
    context_scope:
      observe: [source.text]

  - name: label
    intent: Choose the trade.
    dependencies: [split]
    prompt: $notes.Label
    schema: label
    context_scope:
      observe: [split.sentence, source.tags, source.occupied]
      passthrough: [source.site]

  - name: rate
    intent: Rate the urgency, three times.
    dependencies: [label]
    versions: {param: rater, range: [1, 3]}
    prompt: $notes.Rate
    schema: {urgency: integer!}
    context_scope:
      observe: [split.sentence, label.trade]

  - name: agree
    intent: Take the median rating.
    kind: tool
    impl: median_rating
    dependencies: [rate]
    version_consumption: {source: rate, pattern: merge}
    schema: {urgency: integer!, given: string!}
    context_scope:
      observe: [rate.*]

  - name: price
    intent: Price what is a defect.
    kind: tool
    impl: price_repair
    dependencies: [agree]
    guard: {condition: 'label.trade != "none"', on_false: filter}
    schema: {cost: number!, given: string!}
    context_scope:
      observe: [agree.urgency, label.trade, seed.trades]

  - name: warn
    intent: Write to the tenants, if it is urgent.
    dependencies: [agree]
    guard: {condition: agree.urgency >= 4 AND source.occupied == true, on_false: skip}
    prompt: 'Warn the tenants of {{ source.site }}: {{ split.sentence }}'
    json_mode: false
    output_field: notice
    context_scope:
      observe: [agree.urgency, source.site, split.sentence]

  - name: order
    intent: Join the price and the notice.
    kind: tool
    impl: write_order
    dependencies: [price, warn]
    schema: {line: string!, given: string!}
    context_scope:
      observe: [price.cost, warn.notice, source.site]

  - name: rank
    intent: Number the orders, the dearest first.
    kind: tool
    impl: rank_orders
    granularity: file
    dependencies: [order]
    schema: {place: integer!, of: integer!, given: string!}
    context_scope:
      observe: [order.line, price.cost]
