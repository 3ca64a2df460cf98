read-stock:
  output: {available: 12}
reserve-stock:
  output: {reservation_id: rs-88}
