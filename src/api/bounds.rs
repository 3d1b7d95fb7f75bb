//! Restricts the CRD schemas to values that the Rust types decode.
//!
//! Kubernetes 1.34 does not enforce `format: int32`, and its `format: date-time` accepts more than RFC 3339.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

/// Schema bounds are 64-bit floats, which represent every integer up to this value.
const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_991.0;

/// RFC 3339, with no offset in the years 0000 and 9999. Times are written back in UTC, where such an offset can give
/// the year -1 or 10000, which the API server rejects.
const TIME_PATTERN: &str = concat!(
    r"^([0-9]{4}-[-0-9]{5}[Tt][0-9:]{8}(\.[0-9]+)?[Zz]|",
    r"(000[1-9]|00[1-9][0-9]|0[1-9][0-9]{2}|[1-8][0-9]{3}|9[0-8][0-9]{2}|99[0-8][0-9]|999[0-8])",
    r"-[-0-9]{5}[Tt][0-9:]{8}(\.[0-9]+)?[-+]([01][0-9]|2[0-3]):[0-5][0-9])$",
);

/// Adds `minimum` and `maximum` to every integer that lacks them, and `pattern` to every time.
pub(super) fn add_bounds(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas = crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut());
    schemas.for_each(add_schema_bounds);
    crd
}

fn add_schema_bounds(schema: &mut JSONSchemaProps) {
    let range = match schema.format.as_deref() {
        Some("int32") => Some((i32::MIN.into(), i32::MAX.into())),
        Some("int64") => Some((-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)),
        _ => None,
    };
    if let Some((minimum, maximum)) = range {
        schema.minimum.get_or_insert(minimum);
        schema.maximum.get_or_insert(maximum);
    }
    if schema.format.as_deref() == Some("date-time") {
        schema.pattern = Some(TIME_PATTERN.into());
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(add_schema_bounds);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        add_schema_bounds(items);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        add_schema_bounds(values);
    }
}
