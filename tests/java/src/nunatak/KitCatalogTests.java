package nunatak;

import org.apache.iceberg.rest.RESTCompatibilityKitCatalogTests;

/** The Compatibility Kit's table tests, with those of variants, which are newer than the kit's settings. */
public class KitCatalogTests extends RESTCompatibilityKitCatalogTests {
  @Override
  protected boolean supportsVariant() {
    return true;
  }
}
