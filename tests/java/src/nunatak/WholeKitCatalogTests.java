package nunatak;

import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.rest.RESTCatalog;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The Compatibility Kit's table tests, with those switched on for which the kit has no setting. */
public class WholeKitCatalogTests extends KitCatalogTests {
  @Override
  protected boolean supportsNestedNamespaces() {
    return true;
  }

  @Override
  protected boolean supportsNamesWithSlashes() {
    return true;
  }

  @Test
  @Override
  public void createTableInUniqueLocation() {
    super.createTableInUniqueLocation();
  }

  /** The kit clears only a fixed list of top-level namespaces. */
  @AfterEach
  void clearEveryNamespace() {
    catalog().listNamespaces().forEach(this::dropWithContent);
  }

  private void dropWithContent(Namespace namespace) {
    RESTCatalog catalog = catalog();
    catalog.listNamespaces(namespace).forEach(this::dropWithContent);
    catalog.listTables(namespace).forEach(table -> catalog.dropTable(table, false));
    catalog.listViews(namespace).forEach(catalog::dropView);
    catalog.dropNamespace(namespace);
  }
}
