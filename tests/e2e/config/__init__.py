"""What the tests of config files share."""

import json

from rig import BUILD
from rig.network import HERE


def check(*words, **options):
    """Runs `mayflyd --check`, and returns the CompletedProcess."""
    done = HERE.run(BUILD / "mayflyd", "--check", *words, check=False, **options)
    assert done.returncode in (0, 1) and "Sanitizer" not in done.stderr, done.stderr
    return done


def values_of(*words, **options):
    """The settings that a start would have."""
    done = check("--values", *words, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["values"]


def complaint_about(*words, **options):
    done = check(*words, **options)
    assert done.returncode == 1 and not done.stdout
    return done.stderr


def setting(client, name):
    return client("CONFIG", "GET", name)[1].decode()
