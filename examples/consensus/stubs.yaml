security-reviewer: {output: {vote: approve, reason: Only static text changes.}}
reliability-reviewer: {output: {vote: approve, reason: It can be rolled back.}}
# The first two settle the vote, so the run does not wait for this one.
test-reviewer: {delay_ms: 500, output: {vote: approve, reason: All tests pass.}}
