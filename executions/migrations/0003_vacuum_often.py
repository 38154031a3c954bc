"""Every run leaves dead entries in the indexes that the claim reads. By default they would stay until a fifth of the
whole history had changed."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("executions", "0002_initial")]

    operations = [
        migrations.RunSQL(
            "ALTER TABLE executions_execution SET (autovacuum_vacuum_scale_factor = 0,"
            " autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = on)",
            migrations.RunSQL.noop,
        )
    ]
