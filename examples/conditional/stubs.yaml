ticket-router: {output: {decision: billing}}
billing-specialist: {output: {answer: We will compare both charges with the March invoice today.}}
technical-specialist: {output: {answer: Please sign out and in again. Which version do you use?}}
