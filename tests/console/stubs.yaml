echo: {output_from: previous}
flaky: {fail_times: 1, then_output: {boxes: 1}}
broken: {error: {code: MODEL_REFUSED, message: "<img src=x onerror=alert(1)><b>refused</b>"}}
