import java.util.Arrays;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryNTimes;

/** Usage: SERVER mutex|read|write PATH ROUNDS COMMAND... Runs the command under Curator's lock. */
public class CuratorClient {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryNTimes(10, 500))) {
            client.start();
            InterProcessLock lock = switch (args[1]) {
                case "read" -> new InterProcessReadWriteLock(client, args[2]).readLock();
                case "write" -> new InterProcessReadWriteLock(client, args[2]).writeLock();
                default -> new InterProcessMutex(client, args[2]);
            };
            client.blockUntilConnected();
            for (int round = 0; round < Integer.parseInt(args[3]); round++) {
                System.out.println("asking");
                lock.acquire();
                new ProcessBuilder(Arrays.copyOfRange(args, 4, args.length)).inheritIO().start().waitFor();
                lock.release();
                Thread.sleep(150);
            }
        }
    }
}
