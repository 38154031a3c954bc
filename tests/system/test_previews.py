from tests.support.ambiguous_steps import register_plugin_steps
from tests.support.polling import wait_until
from tests.system.installation import Installation


def test_a_preview_over_its_time_or_memory_limit_is_aborted_and_the_worker_continues():
    with Installation({"PIPEBEAT_PREVIEW_SECONDS": "3", "PIPEBEAT_PREVIEW_MEMORY_MB": "350"}) as installation:
        installation.apply_definition({"project": "limits", "pipelines": []})
        installation.start_worker()
        wait_until(lambda: installation.query_value("SELECT count(*) FROM executions_node"))
        queries = ["SELECT sum(hash(range)) FROM range(1000000000000)", "FROM range(100000000)", "SELECT 7"]
        installation.run_python(f"""
            from executions.services import previews
            from pipelines.access import Actor
            from pipelines.definition import PipelineDefinition
            from pipelines.models import Project
            for index, query in enumerate({queries}):
                definition = PipelineDefinition(name=f"p{{index}}", steps=[{{"type": "sql", "query": query}}])
                previews.request_preview(Actor.system(), Project.objects.get(), definition)""")
        wait_until(lambda: installation.query_value("SELECT count(result) FROM executions_preview") == 3, 40)
        slow, large, small = (
            row["result"] for row in installation.execute_sql("SELECT result FROM executions_preview ORDER BY id")
        )
    assert "3 seconds" in slow["error"]
    assert "350 MB" in large["error"]
    assert small["sample"] == [["7"]]


def test_a_candidate_that_exceeds_the_time_limit_leaves_the_others_in_the_result():
    step = {
        "type": "ambiguous_query",
        "ambiguities": [{"option": "order", "values": ["fast", "blocking"]}],
        "queries": {"fast": "SELECT 7"},
    }
    with Installation({"PIPEBEAT_PREVIEW_SECONDS": "5"}) as installation:
        register_plugin_steps(installation.modules_directory)
        installation.apply_definition({"project": "limits", "pipelines": []})
        installation.start_worker()
        wait_until(lambda: installation.query_value("SELECT count(*) FROM executions_node"))
        installation.run_python(f"""
            from executions.services import previews
            from pipelines.access import Actor
            from pipelines.definition import PipelineDefinition
            from pipelines.models import Project
            definition = PipelineDefinition(name="ambiguous", steps=[{step}])
            previews.request_preview(Actor.system(), Project.objects.get(), definition)""")
        result = wait_until(lambda: installation.query_value("SELECT result FROM executions_preview"), 40)
    assert "Set `order`" in result["error"]
    assert [(item["options"]["order"], item["sample"]) for item in result["candidates"]] == [
        ("fast", [["7"]]),
        ("blocking", []),
    ]
