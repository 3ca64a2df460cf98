# One answer for each round.
notes-writer:
  - output: {notes: Reports export to CSV. The DST offset is fixed.}
  - output: {notes: You can now export reports as CSV. Reminders stay on time when the clocks change.}
notes-editor:
  - output: {score: 0.6, feedback: Say what the DST fix means for customers.}
  - output: {score: 0.9, feedback: Nothing more.}
