import module java.sql;

/**
 * Polls as Druid does: in a transaction, 100 rows at a time. Prints the microseconds of each poll, then of all.
 *
 * <p>usage: Poll URL CLIENTS SECONDS QUERY
 */
void main(String[] arguments) throws Exception {
  int clients = Integer.parseInt(arguments[1]);
  ExecutorService pool = Executors.newFixedThreadPool(clients);
  Queue<Connection> connections = new ConcurrentLinkedQueue<>();
  for (int client = 0; client < clients; client++) {
    connections.add(DriverManager.getConnection(arguments[0]));
  }
  // This poll is not timed. It lets the JVM compile the driver.
  poll(connections.peek(), arguments[3]);
  long start = System.nanoTime();
  long end = start + (long) (Double.parseDouble(arguments[2]) * 1e9);
  Callable<Void> client = () -> {
    try (Connection connection = connections.remove()) {
      do {
        long began = System.nanoTime();
        poll(connection, arguments[3]);
        System.out.println((System.nanoTime() - began) / 1000);
      } while (System.nanoTime() < end);
    }
    return null;
  };
  for (Future<Void> ended : pool.invokeAll(Collections.nCopies(clients, client))) {
    ended.get();
  }
  System.out.println((System.nanoTime() - start) / 1000);
  pool.shutdown();
}

void poll(Connection connection, String query) throws SQLException {
  connection.setAutoCommit(false);
  try (PreparedStatement statement = connection.prepareStatement(query)) {
    statement.setFetchSize(100);
    ResultSet rows = statement.executeQuery();
    int columns = rows.getMetaData().getColumnCount();
    while (rows.next()) {
      for (int column = 1; column <= columns; column++) {
        rows.getObject(column);
      }
    }
  }
  connection.commit();
}
