import java.net.InetSocketAddress;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServer;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.compression.gzip.GzipCompression;
import org.eclipse.jetty.compression.server.CompressionHandler;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/**
 * Serves Iceberg's reference REST catalog on the given loopback port, set up by its CATALOG_* variables.
 * RESTCatalogServer.start takes every interface, so this assembles the same parts, which are not public.
 */
class Rest {
  public static void main(String[] args) throws Exception {
    var newFixture = RESTCatalogServer.class.getDeclaredConstructor();
    var openBackend = RESTCatalogServer.class.getDeclaredMethod("initializeBackendCatalog");
    var newAdapter =
        Class.forName("org.apache.iceberg.rest.RESTServerCatalogAdapter")
            .getDeclaredConstructor(openBackend.getReturnType());
    newFixture.setAccessible(true);
    openBackend.setAccessible(true);
    newAdapter.setAccessible(true);
    var adapter = (RESTCatalogAdapter) newAdapter.newInstance(openBackend.invoke(newFixture.newInstance()));

    var context = new ServletContextHandler();
    context.addServlet(new RESTCatalogServlet(adapter), "/*");
    var compression = new CompressionHandler();
    compression.putCompression(new GzipCompression());
    context.insertHandler(compression);

    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(context);
    server.start();
    server.join();
  }
}
