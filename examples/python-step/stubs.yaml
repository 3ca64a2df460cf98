price: {output: {price: 9}}
