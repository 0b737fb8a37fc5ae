package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pgshunt/pgshunt/internal/pgerr"
)

type registry struct {
	client *sr.Client
	url    string
}

func keySubject(topic string) string   { return topic + "-key" }
func valueSubject(topic string) string { return topic + "-value" }

// latest returns a subject's newest version, which is 0 if it has none.
func (r registry) latest(ctx context.Context, subject string) (sr.SubjectSchema, error) {
	const newest = -1
	schema, err := r.client.SchemaByVersion(ctx, subject, newest)
	if err != nil {
		return sr.SubjectSchema{Subject: subject}, r.failure(unlessMissing(err))
	}
	return schema, nil
}

// versions returns all of a subject's versions, oldest first.
func (r registry) versions(ctx context.Context, subject string) ([]sr.SubjectSchema, error) {
	schemas, err := r.client.Schemas(ctx, subject)
	slices.SortFunc(schemas, func(a, b sr.SubjectSchema) int { return a.Version - b.Version })
	return schemas, r.failure(unlessMissing(err))
}

func (r registry) register(ctx context.Context, subject string, schema sr.Schema) error {
	const next = -1
	_, err := r.client.RegisterSchema(ctx, subject, schema, next, next)
	return r.failure(err)
}

// unregister removes for good the version that was registered on top of
// another, if it is there and still the newest.
func (r registry) unregister(ctx context.Context, before sr.SubjectSchema, schema sr.Schema) error {
	now, err := r.latest(ctx, before.Subject)
	if err != nil || now.Version <= before.Version || len(differences(now.Schema.Schema, schema.Schema)) > 0 {
		return err
	}
	if err := r.client.DeleteSchema(ctx, now.Subject, now.Version, sr.SoftDelete); err != nil {
		return r.failure(err)
	}
	return r.failure(r.client.DeleteSchema(ctx, now.Subject, now.Version, sr.HardDelete))
}

// retire deletes a subject softly, so that copies of its records stay readable.
func (r registry) retire(ctx context.Context, subject string) error {
	_, err := r.client.DeleteSubject(ctx, subject, sr.SoftDelete)
	return r.failure(unlessMissing(err))
}

// restore takes back retire. Each schema keeps its id, under a new version.
func (r registry) restore(ctx context.Context, versions []sr.SubjectSchema) error {
	for _, version := range versions {
		if err := r.register(ctx, version.Subject, version.Schema); err != nil {
			return err
		}
	}
	return nil
}

// unlessMissing drops the registry's own word that a subject is not there. A
// bare 404 is a wrong URL.
func unlessMissing(err error) error {
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok && sr.IsNotFoundError(refusal.ErrorCode) {
		return nil
	}
	return err
}

// failure returns an error that names the registry.
func (r registry) failure(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		message := cmp.Or(refusal.Message, http.StatusText(refusal.StatusCode))
		return pgerr.New(systemError, fmt.Sprintf("the schema registry at %s answered %d: %s", r.url, refusal.StatusCode, message), "")
	}
	return pgerr.New(ioError, fmt.Sprintf("cannot reach the schema registry at %s: %v", r.url, err),
		"Check that it is up, and the proxy's kafka.schema_registry.")
}
