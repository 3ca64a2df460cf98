<?xml version="1.0" encoding="UTF-8"?>
{#- Only the candidate is here, since a baseline's failures are not the build's. #}
{%- set side = sides[0] %}
{%- set it = side.summary %}
<testsuites>
  <testsuite name="{{ side.label }}" tests="{{ it.passed + it.failed + it.errors + it.unscored }}" failures="{{ it.failed }}" errors="{{ it.errors }}" skipped="{{ it.unscored }}">
  {%- for case in side.cases %}
    {%- for trial in case.trials %}
    <testcase classname="{{ side.label }}" name="{{ case.name }}{% if loop.length > 1 %} #{{ loop.index }}{% endif %}" time="{{ (trial.duration_ms or 0) / 1000 }}">
      {%- if trial.verdict != "passed" %}
      <{{ {"failed": "failure", "error": "error", "unscored": "skipped"}[trial.verdict] }} message="{{ (trial.faults + trial.differences) | join("; ") }}"/>
      {%- endif %}
    </testcase>
    {%- endfor %}
  {%- endfor %}
  </testsuite>
</testsuites>
