expense-classifier: {output: {category: travel}}
