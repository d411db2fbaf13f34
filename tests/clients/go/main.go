// This program does one thing to a table with iceberg-go, for tests/engines/test_go_and_rust.py.
//
// It takes the same commands as the Rust program beside it, and finds the catalog in
// ~/.iceberg-go.yaml. connect.go is the code that docs/engines.md shows.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
)

func main() {
	if err := run(context.Background(), os.Args[1], catalog.ToIdentifier(os.Args[2]), os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, command string, name table.Identifier, more []string) error {
	lake, err := connect(ctx)
	if err != nil {
		return err
	}
	switch command {
	case "list":
		return list(ctx, lake, name)
	case "create":
		return create(ctx, lake, name)
	case "append":
		return appendRow(ctx, lake, name, more[0])
	case "read":
		return read(ctx, lake, name)
	case "drop":
		return lake.DropTable(ctx, name)
	default:
		return fmt.Errorf("not a command: %s", command)
	}
}

func list(ctx context.Context, lake catalog.Catalog, namespace table.Identifier) error {
	for name, err := range lake.ListTables(ctx, namespace) {
		if err != nil {
			return err
		}
		fmt.Println(catalog.TableNameFromIdent(name))
	}
	return nil
}

func create(ctx context.Context, lake catalog.Catalog, name table.Identifier) error {
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64},
		iceberg.NestedField{ID: 2, Name: "writer", Type: iceberg.PrimitiveTypes.String},
	)
	_, err := lake.CreateTable(ctx, name, schema)
	return err
}

func appendRow(ctx context.Context, lake catalog.Catalog, name table.Identifier, id string) error {
	loaded, err := lake.LoadTable(ctx, name)
	if err != nil {
		return err
	}
	schema, err := table.SchemaToArrowSchema(loaded.Schema(), nil, true, false)
	if err != nil {
		return err
	}
	row := fmt.Sprintf(`{"id": %s, "writer": "go"}`, id)
	rows := array.NewJSONReader(strings.NewReader(row), schema)
	_, err = loaded.Append(ctx, rows, nil)
	return err
}

func read(ctx context.Context, lake catalog.Catalog, name table.Identifier) error {
	loaded, err := lake.LoadTable(ctx, name)
	if err != nil {
		return err
	}
	_, batches, err := loaded.Scan().ToArrowRecords(ctx)
	if err != nil {
		return err
	}
	for batch, err := range batches {
		if err != nil {
			return err
		}
		for row := range int(batch.NumRows()) {
			fmt.Println(batch.Column(0).ValueStr(row), batch.Column(1).ValueStr(row))
		}
	}
	return nil
}
