launch-strategist: {output: {audience: field technicians, message: No signal no longer means no work.}}
blog-post: {output: {text: Basements have no signal. Now your forms do not need one.}}
customer-mail: {output: {text: Offline mode is in your plan. Try it on your next job.}}
teaser: {output: {text: Fill in forms with no signal.}}
launch-checker: {output: {unsupported: []}}
"approval:go-live": {output: approve}
publish-kit: {output: {url: "https://www.example.com/launches/offline-mode"}}
