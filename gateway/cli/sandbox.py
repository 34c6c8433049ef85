"""`idempost sandbox`"""

import click


@click.command()
@click.option("--listen", default="127.0.0.1:8025", metavar="HOST:PORT", show_default=True)
def sandbox(listen: str) -> None:
    """Run a fake provider, with an inbox and faults on demand."""
    from gateway.cli.running import run, stop_signal
    from gateway.config.values import address
    from gateway.sandbox.provider import FAULT_HEADER, FAULTS, Sandbox

    try:
        wanted = address(listen)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None

    async def serve() -> None:
        stop = stop_signal()
        async with Sandbox().serving(*wanted) as port:
            url = f"http://{wanted._replace(port=port)}"
            click.echo(f"The sandbox at {url} takes any POST as an email.")
            click.echo(f"Its inbox: {url}/_sandbox/inbox\n")
            click.echo(f"For a fault, add the header {FAULT_HEADER}: NAME to a send, or queue one:")
            click.echo(f"""  curl {url}/_sandbox/faults -d '{{"fault": "429", "count": 2}}'\n""")
            for name, effect in FAULTS.items():
                click.echo(f"  {name:18}{effect}")
            await stop.wait()

    run(serve())
