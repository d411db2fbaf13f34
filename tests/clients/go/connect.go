package main

import (
	"context"

	"github.com/apache/iceberg-go/catalog"
	_ "github.com/apache/iceberg-go/catalog/rest"
	_ "github.com/apache/iceberg-go/io/gocloud/s3"
)

func connect(ctx context.Context) (catalog.Catalog, error) {
	return catalog.Load(ctx, "", nil)
}
