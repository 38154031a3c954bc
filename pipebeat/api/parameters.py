"""Query parameters that several endpoints share."""

from typing import Annotated

from ninja import Query

from pipelines.services.watermark_edits import WatermarkChoice

Watermarks = Annotated[
    WatermarkChoice | None,
    Query(description="What to do with a watermark if the change would skip or repeat rows. Without it: 409."),
]
