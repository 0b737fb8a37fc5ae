import java.io.StringReader;
import java.io.StringWriter;
import java.net.URI;
import java.sql.BatchUpdateException;
import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.sql.Types;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import org.postgresql.PGConnection;
import org.postgresql.largeobject.LargeObject;
import org.postgresql.largeobject.LargeObjectManager;

/** Checks pgjdbc against a server or proxy. Usage: CheckPgjdbc URL CLIENTS */
public class CheckPgjdbc {
    static URI uri;
    static int crowd;

    interface Check {
        void run(Connection conn, Connection other) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        uri = new URI(args[0]);
        crowd = Integer.parseInt(args[1]);
        run("settings", CheckPgjdbc::settings);
        run("prepared statements", CheckPgjdbc::preparedStatements);
        run("transactions", CheckPgjdbc::transactions);
        run("batches", CheckPgjdbc::batches);
        run("fetch size", CheckPgjdbc::fetchSize);
        run("copy", CheckPgjdbc::copy);
        run("large objects", CheckPgjdbc::largeObjects);
        run("calls and metadata", CheckPgjdbc::callsAndMetadata);
        run("listen", CheckPgjdbc::listen);
        run("cancel", CheckPgjdbc::cancel);
        System.out.println("passed");
    }

    static void settings(Connection conn, Connection other) throws Exception {
        List<Connection> clients = new ArrayList<>();
        for (int i = 0; i < crowd; i++) {
            Connection client = connect("&currentSchema=tenant" + i);
            client.setClientInfo("ApplicationName", "client" + i);
            client.setTransactionIsolation(i % 2 == 0 ? Connection.TRANSACTION_SERIALIZABLE : Connection.TRANSACTION_REPEATABLE_READ);
            clients.add(client);
        }
        for (int i = 0; i < crowd; i++) {
            try (Connection client = clients.get(i)) {
                equal(value(client, "SHOW search_path"), "tenant" + i);
                equal(value(client, "SHOW application_name"), "client" + i);
                equal(value(client, "SHOW transaction_isolation"), i % 2 == 0 ? "serializable" : "repeatable read");
            }
        }
    }

    /** The driver names a statement on its fifth use, and then asks for binary results. */
    static void preparedStatements(Connection conn, Connection other) throws Exception {
        List<FutureTask<Void>> clients = new ArrayList<>();
        for (int i = 0; i < crowd; i++) {
            int addend = i;
            clients.add(background(() -> {
                try (Connection client = connect(""); PreparedStatement sum = client.prepareStatement("SELECT ? + " + addend)) {
                    for (int n = 0; n < 100; n++) {
                        sum.setInt(1, n);
                        equal(first(sum.executeQuery()), String.valueOf(n + addend));
                    }
                }
                return null;
            }));
        }
        for (FutureTask<Void> client : clients) {
            client.get();
        }

        execute(conn, "CREATE TABLE changing AS SELECT 1 AS a");
        try (PreparedStatement all = conn.prepareStatement("SELECT * FROM changing")) {
            for (int n = 0; n < 10; n++) {
                equal(all.executeQuery().getMetaData().getColumnCount(), 1);
            }
            execute(other, "ALTER TABLE changing ADD b int");
            equal(all.executeQuery().getMetaData().getColumnCount(), 2);
            execute(conn, "DISCARD ALL");
            equal(first(all.executeQuery()), "1");
        }
    }

    static void transactions(Connection conn, Connection other) throws Exception {
        execute(conn, "CREATE TABLE ledger (id serial PRIMARY KEY)");
        conn.setAutoCommit(false);
        try (Statement insert = conn.createStatement()) {
            insert.executeUpdate("INSERT INTO ledger DEFAULT VALUES", Statement.RETURN_GENERATED_KEYS);
            equal(first(insert.getGeneratedKeys()), "1");
        }
        Savepoint savepoint = conn.setSavepoint();
        equal(failure(conn, "INSERT INTO ledger VALUES (1)"), "23505");
        equal(failure(conn, "SELECT 1"), "25P02");
        conn.rollback(savepoint);
        equal(value(other, "SELECT count(*) FROM ledger"), "0");
        conn.commit();
        equal(value(other, "SELECT count(*) FROM ledger"), "1");
        conn.setReadOnly(true);
        equal(failure(conn, "DELETE FROM ledger"), "25006");
        conn.rollback();
    }

    static void batches(Connection conn, Connection other) throws Exception {
        execute(conn, "CREATE TABLE batched (id int PRIMARY KEY)");
        conn.setAutoCommit(false);
        try (PreparedStatement insert = conn.prepareStatement("INSERT INTO batched VALUES (?)")) {
            addRows(insert, 0, 3000);
            equal(insert.executeBatch().length, 3000);
            conn.commit();
            addRows(insert, -1000, 1000);
            try {
                insert.executeBatch();
                throw new AssertionError("a duplicate was accepted");
            } catch (BatchUpdateException e) {
                equal(e.getSQLState(), "23505");
            }
            conn.rollback();
        }
        equal(value(other, "SELECT count(*) FROM batched"), "3000");
    }

    static void addRows(PreparedStatement insert, int from, int to) throws SQLException {
        for (int id = from; id < to; id++) {
            insert.setInt(1, id);
            insert.addBatch();
        }
    }

    static void fetchSize(Connection conn, Connection other) throws Exception {
        conn.setAutoCommit(false);
        try (Statement select = conn.createStatement()) {
            select.setFetchSize(7);
            ResultSet rows = select.executeQuery("SELECT generate_series(1, 100)");
            int count = 0;
            while (rows.next()) {
                equal(rows.getString(1), value(conn, "SELECT " + ++count));
            }
            equal(count, 100);
        }
        conn.commit();
    }

    static void copy(Connection conn, Connection other) throws Exception {
        String lines = "1\tnaïve\n".repeat(50_000);
        execute(conn, "CREATE TABLE copied (id int, word text)");
        equal(pg(conn).getCopyAPI().copyIn("COPY copied FROM STDIN", new StringReader(lines)), 50_000L);
        StringWriter out = new StringWriter();
        pg(other).getCopyAPI().copyOut("COPY copied TO STDOUT", out);
        equal(out.toString().equals(lines), true);
    }

    /** These use the protocol's FunctionCall message. */
    static void largeObjects(Connection conn, Connection other) throws Exception {
        conn.setAutoCommit(false);
        LargeObjectManager objects = pg(conn).getLargeObjectAPI();
        long oid = objects.createLO();
        try (LargeObject object = objects.open(oid)) {
            object.write(new byte[300_000]);
        }
        conn.commit();
        equal(value(other, "SELECT length(lo_get(" + oid + "))"), "300000");
    }

    static void callsAndMetadata(Connection conn, Connection other) throws Exception {
        try (CallableStatement upper = conn.prepareCall("{? = call upper(?)}")) {
            upper.registerOutParameter(1, Types.VARCHAR);
            upper.setString(2, "quiet");
            upper.execute();
            equal(upper.getString(1), "QUIET");
        }
        ResultSet keys = conn.getMetaData().getPrimaryKeys(null, "public", "ledger");
        equal(keys.next() ? keys.getString("COLUMN_NAME") : null, "id");
        equal(conn.isValid(60), true);
    }

    static void listen(Connection conn, Connection other) throws Exception {
        execute(conn, "LISTEN news");
        execute(other, "NOTIFY news, 'extra'");
        equal(pg(conn).getNotifications(60_000)[0].getParameter(), "extra");
    }

    static void cancel(Connection conn, Connection other) throws Exception {
        String sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
        FutureTask<String> sleeping = background(() -> failure(conn, "SELECT pg_sleep(600)"));
        while (value(other, sleepers).equals("0")) {
            Thread.sleep(5);
        }
        pg(conn).cancelQuery();
        equal(sleeping.get(), "57014");
        equal(value(conn, "SELECT 1"), "1");
    }

    static void run(String name, Check check) throws Exception {
        System.out.println(name);
        try (Connection conn = connect(""); Connection other = connect("")) {
            check.run(conn, other);
        }
    }

    static Connection connect(String parameters) throws SQLException {
        String[] login = uri.getUserInfo().split(":");
        String url = "jdbc:postgresql://" + uri.getHost() + ":" + uri.getPort() + uri.getPath() + "?" + uri.getQuery();
        return DriverManager.getConnection(url + parameters, login[0], login[1]);
    }

    static PGConnection pg(Connection conn) throws SQLException {
        return conn.unwrap(PGConnection.class);
    }

    static <T> FutureTask<T> background(Callable<T> work) {
        FutureTask<T> task = new FutureTask<>(work);
        Thread thread = new Thread(task);
        thread.setDaemon(true);
        thread.start();
        return task;
    }

    static void execute(Connection conn, String sql) throws SQLException {
        try (Statement statement = conn.createStatement()) {
            statement.execute(sql);
        }
    }

    static String value(Connection conn, String sql) throws SQLException {
        try (Statement statement = conn.createStatement()) {
            return first(statement.executeQuery(sql));
        }
    }

    static String first(ResultSet rows) throws SQLException {
        return rows.next() ? rows.getString(1) : null;
    }

    /** Returns the SQLSTATE that a statement fails with, or null. */
    static String failure(Connection conn, String sql) {
        try {
            execute(conn, sql);
            return null;
        } catch (SQLException e) {
            return e.getSQLState();
        }
    }

    static void equal(Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError("got " + got + ", want " + want);
        }
    }
}
