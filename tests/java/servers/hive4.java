import java.lang.reflect.Method;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.api.MetaException;

/** Runs Hive 4's own main class, with the same arguments, so that clients can compete for locks. */
public class Hive4 {
  public static void main(String[] args) throws Throwable {
    // Hive finds the class by its name.
    Thread.currentThread().setContextClassLoader(Hive4.class.getClassLoader());
    System.setProperty("metastore.hmshandler.proxy", OneLockCallAtATime.class.getName());
    HiveMetaStore.main(args);
  }

  /**
   * On Derby, check_lock takes a row and then a mutex, and lock takes them in the other order. Together
   * they hang for minutes. None of these calls waits for a table's lock, so they can take turns.
   */
  public static class OneLockCallAtATime extends RetryingHMSHandler {
    private static final Set<String> LOCK_CALLS = Set.of("lock", "check_lock", "unlock", "heartbeat", "show_locks");

    public OneLockCallAtATime(Configuration conf, IHMSHandler handler, boolean local) throws MetaException {
      super(conf, handler, local);
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] args) throws Throwable {
      if (!LOCK_CALLS.contains(method.getName())) {
        return super.invoke(proxy, method, args);
      }
      synchronized (this) {
        return super.invoke(proxy, method, args);
      }
    }
  }
}
