import threading

from tests.support.polling import wait_until
from tests.support.servers.mail import MailServer
from tests.support.servers.web import WebServer

SETUP_SCRIPT = """
from django.contrib.auth.models import User
from pipelines.services.connections import save_connection
from pipelines.services.projects import create_project
from tests.support.factories import *

User.objects.update(email="admin@example.com")
project = create_project(Actor(User.objects.get(), "admin"), "sales")
save_connection(SYSTEM, "mail", "smtp", {mail}, [project])
save_connection(SYSTEM, "hook", "apprise", dict(url="{hook}"), [project])
failing = make_pipeline(project, "orders", [make_python_step("raise_error")])
make_schedule(failing, every="1 day", notify_on_failure=True, notify=["hook"])
dependent = make_pipeline(project, "long", [make_python_step("wait_until_released")])
make_schedule(dependent, after=["orders"], outcome="failed")
"""


def test_alerts_are_delivered_despite_busy_workers_a_slow_channel_a_dead_redis_and_a_killed_sender(new_installation):
    installation, may_respond = new_installation(lease_seconds=2), threading.Event()
    with MailServer() as mail, WebServer() as hook:
        hook.routes["/"] = lambda request: {"responded": may_respond.wait(60)}
        installation.run_python(SETUP_SCRIPT.format(mail=mail.options, hook=hook.url.replace("http", "json") + "/"))
        beats = [installation.start_beat(), installation.start_beat()]
        installation.start_worker()

        def get_delivery(name):
            return installation.execute_sql("SELECT * FROM executions_delivery WHERE connection = %s", [name])[0]

        wait_until(lambda: hook.requests and get_delivery("mail")["sent_at"], 60)
        leased_until = get_delivery("hook")["due_at"]
        wait_until(lambda: get_delivery("hook")["due_at"] > leased_until)
        wait_until(lambda: installation.query_value("SELECT count(*) FROM executions_run WHERE status = 'running'"))
        assert (len(hook.requests), get_delivery("hook")["sent_at"]) == (1, None)

        for beat in beats:
            beat.kill()
        may_respond.set()
        installation.start_beat()
        installation.start_beat()
        wait_until(
            lambda: installation.query_value("SELECT count(*) FROM executions_node WHERE kind = 'beat'") == 4, 60
        )
        installation.redis.kill()
        wait_until(lambda: get_delivery("hook")["sent_at"], 60)
        assert (len(hook.requests), len(mail.messages), get_delivery("hook")["attempt_count"]) == (2, 1, 2)
        assert "The totals do not add up" in hook.requests[1].json["message"]
