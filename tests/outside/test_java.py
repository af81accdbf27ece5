"""The example in Java, built as the manual says."""

from servers import ROOT


def test_the_example_gets_past_a_dead_node(cluster):
    line = ["mvn", "--quiet", "--batch-mode", "--file", ROOT / "examples/java", "compile", "exec:java"]
    assert "example_2024-01-01T00:00:00.000Z_2024-01-02T00:00:00.000Z_java" in cluster.run_example(line)
