"""A profile as one HTML page that needs no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from detrt.profiling.charts import engine_charts, frame_charts
from detrt.profiling.results import Profile


def render(profile: Profile) -> str:
    environment = Environment(loader=PackageLoader("detrt", "profiling"), autoescape=True, undefined=StrictUndefined)
    layers = sorted(profile.layers, key=lambda layer: -layer.milliseconds)
    return environment.get_template("page.html").render(
        profile=profile, frame_charts=frame_charts(profile), engine_charts=engine_charts(profile), layers=layers
    )
