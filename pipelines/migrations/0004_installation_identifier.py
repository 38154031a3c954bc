import uuid

import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("pipelines", "0003_rename_columns")]

    operations = [
        migrations.AddField(model_name="installation", name="identifier", field=models.UUIDField(default=uuid.uuid4)),
        migrations.AlterField(
            model_name="pipelinestate",
            name="updated_at",
            field=models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
        ),
    ]
