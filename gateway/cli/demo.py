"""`idempost demo`"""

import os
import socket
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import click

if TYPE_CHECKING:
    from gateway.sandbox.provider import Sandbox

_HOST = "127.0.0.1"
_CREDENTIAL = "demo-key"


class _Stop(NamedTuple):
    title: str
    key: str
    subject: str
    fault: str | None = None


_TOUR = (
    _Stop("A receipt is sent.", "receipt-1042", "Receipt 1042"),
    _Stop("The job runs again, and gets the first answer.", "receipt-1042", "Receipt 1042"),
    _Stop("A bug reuses the key for another message.", "receipt-1042", "Your new password"),
    _Stop(
        "The provider takes an email, and its answer is lost.",
        "receipt-1043",
        "Receipt 1043",
        "accept-then-drop",
    ),
    _Stop("The sender retries. A plain proxy would send it twice.", "receipt-1043", "Receipt 1043"),
)
_COLOURS = {"sent": "green", "replayed": "cyan", "conflict": "red", "uncertain": "yellow"}


@click.command()
@click.option("--once", is_flag=True, help="Use free ports, and exit after the tour.")
def demo(once: bool) -> None:
    """Take a short tour, with a gateway in front of the sandbox. No real email is sent."""
    from gateway.cli.running import run

    # Log lines would come between the lines of the tour.
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as log:
        run(_demo(Path(folder) / "demo.db", log, once))


async def _demo(store: Path, log: TextIO, once: bool) -> None:
    from gateway.cli.running import stop_signal
    from gateway.config.loading import Origin
    from gateway.sandbox.provider import Sandbox
    from gateway.server import running
    from gateway.telemetry.logs import Logger

    stop, sandbox = stop_signal(), Sandbox()
    proxy_port, admin_port, sandbox_port = (0 if once else _if_free(p) for p in (8080, 8081, 8025))
    async with sandbox.serving(_HOST, sandbox_port) as port:
        provider = f"http://{_HOST}:{port}"
        flags = {
            "upstream": provider,
            "listen": f"{_HOST}:{proxy_port}",
            "admin_listen": f"{_HOST}:{admin_port}",
            "store": str(store),
        }
        async with running(Origin(None, {}, flags).load(), Logger(log)) as gateway:
            click.echo(f"A gateway at {gateway.url} is in front of a fake provider.")
            await _tour(gateway.url, sandbox)
            _invite(gateway.url, gateway.admin_url, provider, once)
            if not once:
                await stop.wait()


async def _tour(url: str, sandbox: "Sandbox") -> None:
    import aiohttp

    for number, (title, key, subject, fault) in enumerate(_TOUR, 1):
        email = {"from": "shop@example.com", "to": "ada@example.com", "subject": subject}
        headers = {"Authorization": f"Bearer {_CREDENTIAL}", "Idempotency-Key": key}
        if fault:  # Not by its header, which a resend from the console would repeat.
            sandbox.queue(fault)
        async with aiohttp.request("POST", f"{url}/v1/emails", json=email, headers=headers) as sent:
            answer, status = await sent.json(), sent.headers["Idempotency-Status"]
        gist = answer["error"]["code"] if "error" in answer else f"id {answer['id']}"
        shown = click.style(f"{status:10}", fg=_COLOURS.get(status), bold=True)
        click.echo(f"\n{number}. {click.style(title, bold=True)}")
        click.echo(f'   POST /v1/emails  Idempotency-Key: {key}  "{subject}"')
        click.echo(f"   {sent.status} {gist:16} Idempotency-Status: {shown} inbox: {sandbox.count}")


def _invite(url: str, admin_url: str, provider: str, once: bool) -> None:
    click.echo(f"""
The last email is held as uncertain until evidence or an operator settles it.
The inbox has it, so mark it sent. Releasing and resending it would make a second copy.

  Console  {admin_url}/  (the API key is {_CREDENTIAL})
  Inbox    {provider}/_sandbox/inbox

Try this twice:

  curl -i {url}/v1/emails -H 'Idempotency-Key: hello-1' -d '{{"to":"you@example.com"}}'
""")
    click.echo(
        "All of it has stopped now; without --once it stays up." if once else "Ctrl-C stops."
    )


def _if_free(port: int) -> int:
    """The usual port, or else 0 for any."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        return 0
    return port
