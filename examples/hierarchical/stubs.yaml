# These answer the steps of the children.
merchant-screener: {output: {decision: allow}}
chargeback-rater: {output: {risk: low}}
welcome-writer: {output: {message: Welcome aboard. Your account is ready on the standard plan.}}
