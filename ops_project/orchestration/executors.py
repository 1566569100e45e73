"""How a run executes its steps."""

from dagster import ExecutorDefinition, in_process_executor


def job_executor() -> ExecutorDefinition:
    """A run is one dbt invocation with threads of its own, so there is nothing to fan out.

    Work is spread over machines a run at a time, by the instance's run launcher.
    """
    return in_process_executor
