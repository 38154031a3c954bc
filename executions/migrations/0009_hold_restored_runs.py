from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("executions", "0008_staged_entries")]

    operations = [
        migrations.AddField(model_name="run", name="is_held", field=models.BooleanField(db_default=False)),
    ]
