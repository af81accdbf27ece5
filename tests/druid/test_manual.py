"""A running Druid is moved from PostgreSQL, given a cascade and a backup, and recovered, by the manual's commands."""

import pytest

import servers
from manual.production import deployed

from . import services
from .operations import Operations
from .scenario import Scenario


@pytest.mark.parametrize("version", ["28.0.0", "37.0.0"])
def test_the_way_to_production_and_back_from_a_disaster(version, tmp_path):
    (work := tmp_path / "druid").mkdir()
    with servers.postgres() as source, deployed(tmp_path) as operator:
        storage = {"type": "postgresql", "connector.user": "druid", "connector.password": "any"}
        storage["connector.connectURI"] = f"jdbc:postgresql://{servers.address(source)}/druid"
        with services.running(version, services.dotted("druid.metadata.storage", storage), "", work) as druid:
            operations = Operations(druid)

            def start_coordinator():
                druid.start("coordinator")
                druid.await_database()
                druid.await_ready()

            Scenario.dynamic_config(operations)
            operations.create("orders", 2, 2)

            druid.stop("coordinator")
            druid.overrides = operator.move_in(source, version)
            druid.password = operator.variables["DOLMEN_SQL_PASSWORD"]
            start_coordinator()
            operations.settle("orders", 4)
            operations.create("later", 1, 1)

            operator.set_up_cascade(f"http://{services.HOST}:{druid.port['coordinator']}")
            druid.until("the cascade", lambda: operator.json("compaction jobs")["jobs"], [], 180)
            operations.settle("orders", 1)
            assert not druid.sql_errors()

            druid.stop("coordinator")
            operator.restore_after_losing_all()
            start_coordinator()
            operations.settle("orders", 1)
            operations.settle("later", 1)
            operations.create("last", 1, 1)
            assert [it["name"] for it in operator.json("segment datasources")] == ["last", "later", "orders"]
