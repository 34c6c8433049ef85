"""JSON in and out of the admin API."""

from typing import Any

import orjson
from aiohttp import web


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def response(self) -> web.Response:
        response = json_response({"error": {"code": self.code, "message": str(self)}}, self.status)
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response


def bad_request(message: str) -> ApiError:
    return ApiError(400, "BAD_REQUEST", message)


def json_response(value: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")


async def text_fields(request: web.Request, *names: str) -> dict[str, str]:
    """The members of a JSON object, all of them text, trimmed. Null is the same as absent."""
    try:
        body = orjson.loads(await request.read())
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(body, dict):
        raise bad_request("The body must be a JSON object")
    for name, value in body.items():
        if name not in names:
            raise bad_request(f"Unknown field {name}; the fields are {', '.join(names)}")
        if not isinstance(value, str | None):
            raise bad_request(f"{name} must be a string")
    return {name: value.strip() for name, value in body.items() if value is not None}
