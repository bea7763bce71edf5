"""The console's static files. They contain no data, so they require no token."""

from importlib.resources import files
from pathlib import Path

from aiohttp import web

CONSOLE_DIRECTORY = Path(__file__).parent.parent / "console"
CHART_LIBRARY = Path(str(files("chartkick") / "django/static/chartkick/Chart.bundle.js"))


def build_routes() -> list[web.RouteDef]:
    paths_by_name = {
        path.relative_to(CONSOLE_DIRECTORY).as_posix(): path for path in CONSOLE_DIRECTORY.rglob("*") if path.is_file()
    }
    paths_by_name |= {"": CONSOLE_DIRECTORY / "index.html", "vendor/chart.js": CHART_LIBRARY}

    async def serve_file(request: web.Request) -> web.FileResponse:
        if (path := paths_by_name.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        return web.FileResponse(path, headers={"Cache-Control": "no-cache"})

    async def redirect_to_console(_: web.Request) -> web.Response:
        # Relative, like every URL in the console, so that a proxy can serve it under a path prefix.
        raise web.HTTPFound("ui/")

    return [
        web.get("/", redirect_to_console),
        web.get("/ui", redirect_to_console),
        web.get("/ui/{name:.*}", serve_file),
    ]
