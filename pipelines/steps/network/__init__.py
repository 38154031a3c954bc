STEP_TYPES = {
    "read_http": "pipelines.steps.network.read_http:ReadHttp",
    "webhook": "pipelines.steps.network.webhook:Webhook",
    "send_email": "pipelines.steps.network.send_email:SendEmail",
}
