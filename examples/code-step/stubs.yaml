invoice-reader: {output: {amounts: [90, 9.5]}}
# It stands in for the code, so that no sandbox is needed.
add-up:
  output_from: {total: sum(previous.amounts), balanced: sum(previous.amounts) == previous.due}
