import module java.sql;

/** Uses pgjdbc as Druid does, and prints what it sees, for two servers to be compared by. */
void main(String[] arguments) throws Exception {
  Map<String, String> variables = System.getenv();
  try (Connection connection = DriverManager.getConnection(
      variables.get("SUITE_JDBC_URL"), variables.get("SUITE_USER"), variables.get("SUITE_PASSWORD"))) {
    Statement statement = connection.createStatement();
    statement.addBatch("CREATE TABLE probe (id BIGSERIAL NOT NULL, name VARCHAR(255) NOT NULL,"
        + " used BOOLEAN DEFAULT FALSE, payload BYTEA, size BIGINT, PRIMARY KEY (id), UNIQUE (name))");
    statement.addBatch("CREATE INDEX IDX_PROBE_USED ON probe(used, name)");
    statement.executeBatch();

    DatabaseMetaData about = connection.getMetaData();
    show(about.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME", "TABLE_TYPE");
    show(about.getColumns(null, null, "probe", "%"),
        "COLUMN_NAME", "DATA_TYPE", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE", "COLUMN_DEF", "IS_AUTOINCREMENT");
    show(about.getIndexInfo(null, null, "probe", false, false), "INDEX_NAME", "COLUMN_NAME", "NON_UNIQUE");
    show(about.getPrimaryKeys(null, null, "probe"), "PK_NAME", "COLUMN_NAME", "KEY_SEQ");
    show(about.getSchemas(), "TABLE_SCHEM");

    connection.setAutoCommit(false);
    connection.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
    System.out.println(connection.getTransactionIsolation());
    PreparedStatement insert = connection.prepareStatement("INSERT INTO probe (name, used, payload, size) VALUES (?, ?, ?, ?)");
    for (int number = 0; number < 700; number++) {
      insert.setString(1, "Köln " + number);
      insert.setBoolean(2, number % 2 == 0);
      insert.setBytes(3, new byte[] {0, '\\', (byte) number});
      insert.setNull(4, Types.INTEGER);
      insert.addBatch();
    }
    System.out.println(Arrays.stream(insert.executeBatch()).sum());
    connection.commit();

    // From its fifth use on, a statement has a name and some columns come in binary.
    PreparedStatement select = connection.prepareStatement("SELECT * FROM probe WHERE used = ? AND id > ? ORDER BY id");
    select.setFetchSize(100);
    for (int use = 0; use < 7; use++) {
      select.setBoolean(1, true);
      select.setLong(2, 100L * use);
      ResultSet rows = select.executeQuery();
      ResultSetMetaData columns = rows.getMetaData();
      System.out.println(columns.getColumnTypeName(2) + " " + columns.getColumnTypeName(5));
      show(statement.executeQuery("SELECT count(*) AS n FROM probe"), "n");
      while (rows.next()) {
        System.out.println(rows.getLong(1) + rows.getString(2) + Arrays.toString(rows.getBytes(4)) + rows.getObject(5));
      }
    }
    try {
      statement.execute("UPDATE probe SET name = 'one'");
    } catch (SQLException duplicate) {
      System.out.println(duplicate.getSQLState());
    }
    connection.rollback();
    System.out.println(connection.isValid(5));
  }
}

void show(ResultSet rows, String... columns) throws SQLException {
  while (rows.next()) {
    for (String column : columns) {
      System.out.print(rows.getString(column) + " ");
    }
    System.out.println();
  }
}
