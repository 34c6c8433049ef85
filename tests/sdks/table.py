"""Every driver, by name."""

import pytest

from tests.sdks import boto, django_mail, official

DRIVERS = {d.name: d for d in (*official.DRIVERS, *boto.DRIVERS, *django_mail.DRIVERS)}


def each_driver(names=DRIVERS):
    return pytest.mark.parametrize("driver", [DRIVERS[name] for name in names], ids=list(names))
