name: label
fields:
  - {id: trade, type: string, enum: [plumber, electrician, none]}
  - {id: words, type: array, items: {type: string}}
required: [trade, words]
