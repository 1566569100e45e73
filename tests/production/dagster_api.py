"""Drives a Dagster webserver through its GraphQL API."""

from typing import Any

import requests

from tests.support.network import LOOPBACK, wait_for

_FINISHED = ("SUCCESS", "FAILURE", "CANCELED")


class DagsterApi:
    def __init__(self, port: int) -> None:
        self._url = f"http://{LOOPBACK}:{port}/graphql"
        self._session = requests.Session()
        self._session.trust_env = False

    def ask(self, query: str, **variables: Any) -> Any:
        answer = self._session.post(self._url, json={"query": query, "variables": variables}).json()
        assert "errors" not in answer, answer
        return next(iter(answer["data"].values()))

    def is_up(self) -> bool:
        try:
            return bool(self.ask("{ version }"))
        except requests.ConnectionError:
            return False

    def launch(self, job: str) -> str:
        selector = {
            "repositoryLocationName": "dbt_ops",
            "repositoryName": "__repository__",
            "jobName": job,
        }
        answer = self.ask(
            """mutation($selector: JobOrPipelineSelector!) {
                launchRun(executionParams: {selector: $selector}) {
                    __typename ... on LaunchRunSuccess { run { id } } ... on Error { message }
                }
            }""",
            selector=selector,
        )
        assert "run" in answer, answer
        return answer["run"]["id"]

    def cancel(self, run_id: str) -> None:
        query = "mutation($id: String!) { terminateRun(runId: $id) { __typename } }"
        assert self.ask(query, id=run_id) == {"__typename": "TerminateRunSuccess"}

    def runs(self) -> dict[str, dict[str, Any]]:
        query = "{ runsOrError { ... on Runs { results { id status parentRunId } } } }"
        return {run["id"]: run for run in self.ask(query)["results"]}

    def retry_of(self, run_id: str) -> str | None:
        return next((key for key, run in self.runs().items() if run["parentRunId"] == run_id), None)

    def log(self, run_id: str) -> str:
        query = """query($id: ID!) { logsForRun(runId: $id) { ... on EventConnection { events {
            ... on MessageEvent { message } ... on ErrorEvent { error { message } }
        } } } }"""
        return "\n".join(map(str, self.ask(query, id=run_id)["events"]))

    def expect(self, run_id: str, status: str) -> None:
        """Wait for the run to end, and check how it did."""
        wait_for(lambda: self.runs()[run_id]["status"] in _FINISHED, "a run to end", 240, pause=1)
        assert self.runs()[run_id]["status"] == status, self.log(run_id)
