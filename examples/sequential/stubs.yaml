refund-assessor:
  output: {refund: true, grounds: The goods arrived damaged.}
reply-writer:
  output: {message: We are sorry about the kettle. Your refund is on its way.}
