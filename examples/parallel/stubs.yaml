banned-goods: {output: {passed: true}}
health-claims: {output: {passed: false, evidence: Cures joint pain within a week.}}
contact-details: {output: {passed: true}}
