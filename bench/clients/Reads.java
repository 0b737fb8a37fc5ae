import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;

/** Point reads with pgjdbc. See programLoad for the protocol. */
public class Reads {
    /** Enough queries for the JIT compiler to have reached the driver's hot code. */
    static final CountDownLatch warm = new CountDownLatch(20_000);

    static volatile boolean stop;

    public static void main(String[] args) throws Exception {
        URI uri = new URI(args[0]);
        String url = "jdbc:postgresql://" + uri.getHost() + ":" + uri.getPort() + uri.getRawPath()
                + (uri.getRawQuery() == null ? "" : "?" + uri.getRawQuery());
        String query = args[2].replace("$1", "?");
        int keys = Integer.parseInt(args[3]);

        List<Thread> threads = new ArrayList<>();
        List<StringBuilder> samples = new ArrayList<>();
        for (int i = Integer.parseInt(args[1]); i > 0; i--) {
            Connection conn = DriverManager.getConnection(url, uri.getUserInfo(), System.getenv("PGPASSWORD"));
            StringBuilder lines = new StringBuilder();
            samples.add(lines);
            threads.add(new Thread(() -> read(conn, query, keys, lines)));
        }
        threads.forEach(Thread::start);
        warm.await();
        System.out.println("ready");
        System.in.readAllBytes();
        stop = true;
        for (Thread thread : threads) {
            thread.join();
        }
        samples.forEach(System.out::print);
    }

    static void read(Connection conn, String query, int keys, StringBuilder samples) {
        try (conn; PreparedStatement statement = conn.prepareStatement(query)) {
            while (!stop) {
                int key = ThreadLocalRandom.current().nextInt(keys) + 1;
                long start = System.nanoTime();
                statement.setInt(1, key);
                try (ResultSet rows = statement.executeQuery()) {
                    if (!rows.next() || rows.getInt(1) != key) {
                        throw new SQLException("wrong row for " + key);
                    }
                }
                long latency = (System.nanoTime() - start) / 1000;
                long end = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
                samples.append(end).append(' ').append(latency).append('\n');
                warm.countDown();
            }
        } catch (SQLException e) {
            e.printStackTrace();
            System.exit(1);
        }
    }
}
